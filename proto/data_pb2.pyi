from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Header(_message.Message):
    __slots__ = ("actor_id", "sequence", "columns", "policy_version", "policy_updates", "episodes", "faults", "fault", "evaluation", "sent", "seconds")
    ACTOR_ID_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    POLICY_UPDATES_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    actor_id: str
    sequence: int
    columns: int
    policy_version: int
    policy_updates: int
    episodes: Episodes
    faults: int
    fault: str
    evaluation: EvaluationResult
    sent: int
    seconds: ActorSeconds
    def __init__(self, actor_id: _Optional[str] = ..., sequence: _Optional[int] = ..., columns: _Optional[int] = ..., policy_version: _Optional[int] = ..., policy_updates: _Optional[int] = ..., episodes: _Optional[_Union[Episodes, _Mapping]] = ..., faults: _Optional[int] = ..., fault: _Optional[str] = ..., evaluation: _Optional[_Union[EvaluationResult, _Mapping]] = ..., sent: _Optional[int] = ..., seconds: _Optional[_Union[ActorSeconds, _Mapping]] = ...) -> None: ...

class ActorSeconds(_message.Message):
    __slots__ = ("env", "policy", "evaluation", "link", "waiting")
    ENV_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    env: float
    policy: float
    evaluation: float
    link: float
    waiting: float
    def __init__(self, env: _Optional[float] = ..., policy: _Optional[float] = ..., evaluation: _Optional[float] = ..., link: _Optional[float] = ..., waiting: _Optional[float] = ...) -> None: ...

class Episodes(_message.Message):
    __slots__ = ("count", "return_sum", "length_sum", "info")
    class InfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Total
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Total, _Mapping]] = ...) -> None: ...
    COUNT_FIELD_NUMBER: _ClassVar[int]
    RETURN_SUM_FIELD_NUMBER: _ClassVar[int]
    LENGTH_SUM_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    count: int
    return_sum: float
    length_sum: int
    info: _containers.MessageMap[str, Total]
    def __init__(self, count: _Optional[int] = ..., return_sum: _Optional[float] = ..., length_sum: _Optional[int] = ..., info: _Optional[_Mapping[str, Total]] = ...) -> None: ...

class Total(_message.Message):
    __slots__ = ("count", "sum")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SUM_FIELD_NUMBER: _ClassVar[int]
    count: int
    sum: float
    def __init__(self, count: _Optional[int] = ..., sum: _Optional[float] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("acknowledged", "credits", "evaluation", "finished", "rejoin")
    ACKNOWLEDGED_FIELD_NUMBER: _ClassVar[int]
    CREDITS_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    REJOIN_FIELD_NUMBER: _ClassVar[int]
    acknowledged: int
    credits: _containers.RepeatedCompositeFieldContainer[Credit]
    evaluation: EvaluationJob
    finished: bool
    rejoin: bool
    def __init__(self, acknowledged: _Optional[int] = ..., credits: _Optional[_Iterable[_Union[Credit, _Mapping]]] = ..., evaluation: _Optional[_Union[EvaluationJob, _Mapping]] = ..., finished: bool = ..., rejoin: bool = ...) -> None: ...

class Credit(_message.Message):
    __slots__ = ("sequence", "columns", "min_version", "epsilon", "ladder", "progress", "eval_return")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    MIN_VERSION_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    LADDER_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    EVAL_RETURN_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    columns: int
    min_version: int
    epsilon: float
    ladder: bool
    progress: float
    eval_return: float
    def __init__(self, sequence: _Optional[int] = ..., columns: _Optional[int] = ..., min_version: _Optional[int] = ..., epsilon: _Optional[float] = ..., ladder: bool = ..., progress: _Optional[float] = ..., eval_return: _Optional[float] = ...) -> None: ...

class EvaluationJob(_message.Message):
    __slots__ = ("version", "episodes", "max_steps", "seed", "longest_episode")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    LONGEST_EPISODE_FIELD_NUMBER: _ClassVar[int]
    version: int
    episodes: int
    max_steps: int
    seed: int
    longest_episode: int
    def __init__(self, version: _Optional[int] = ..., episodes: _Optional[int] = ..., max_steps: _Optional[int] = ..., seed: _Optional[int] = ..., longest_episode: _Optional[int] = ...) -> None: ...

class EvaluationResult(_message.Message):
    __slots__ = ("version", "episodes", "capped", "faults", "fault")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    CAPPED_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    FAULT_FIELD_NUMBER: _ClassVar[int]
    version: int
    episodes: Episodes
    capped: int
    faults: int
    fault: str
    def __init__(self, version: _Optional[int] = ..., episodes: _Optional[_Union[Episodes, _Mapping]] = ..., capped: _Optional[int] = ..., faults: _Optional[int] = ..., fault: _Optional[str] = ...) -> None: ...
