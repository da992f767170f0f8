"""Envs whose actions have several parts."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MIXED = spaces.Dict(  # as keywords, so that the keys are not in sorted order
    tool=spaces.Discrete(3, start=-1),
    arm=spaces.Tuple([spaces.Box(10, 50, (2,)), spaces.MultiBinary(2)]),
    grid=spaces.MultiDiscrete([[2, 3]], start=[[4, -1]]),
    aim=spaces.Box(0.1, 0.7, ()),
)
BOXES = spaces.Tuple([spaces.Box(-3, 9, (2, 1), np.int32), spaces.Dict({7: spaces.Box(0.1, 0.7, (2,), np.float64)})])
FEW_CHOICES = spaces.Dict(move=spaces.Discrete(3, start=5), fire=spaces.MultiBinary(2))
MANY_CHOICES = spaces.MultiDiscrete([5, 4, 3, 2, 2])


def leaves(space, value):
    """Pairs of each leaf of a space and its part of a value."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.spaces if isinstance(space, spaces.Dict) else range(len(space))
        return [pair for key in keys for pair in leaves(space[key], value[key])]
    return [(space, value)]


def choices(space, value):
    """For each discrete element of a leaf, how many choices it has and which of them the value is."""
    if isinstance(space, spaces.Box):
        return []
    if isinstance(space, spaces.MultiBinary):
        return [(2, x) for x in np.ravel(value)]
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return list(zip(np.ravel(counts), np.ravel(value - space.start), strict=True))


class Parts(gym.Env):
    """It refuses an action that is outside its space or masked. `mask` is None, `mirrored`, `flat` or `observed`."""

    def __init__(self, action_space=MIXED, mask=None):
        self.action_space, self.mask_form, self.actions = action_space, mask, []
        self.observation_space = spaces.Box(-1, 1, (5,))
        if mask == "observed":
            flat = spaces.MultiBinary(len(self._flat(self._draw_mask(action_space))))
            self.observation_space = spaces.Dict(x=self.observation_space, action_mask=flat)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        taken = [np.arange(n) == x for pair in leaves(self.action_space, action) for n, x in choices(*pair)]
        assert not self.mask_form or self._flat(self.mask)[np.concatenate(taken)].all(), "a masked action was taken"
        self.actions.append(action)
        self.time += 1
        observation, info = self._show()
        ended = self.time == 7
        terminates = self.np_random.random() < 0.5
        return observation, self.np_random.normal(), ended and terminates, ended and not terminates, info

    def _show(self):
        x = self.np_random.uniform(-1, 1, 5).astype(np.float32)
        if not self.mask_form:
            return x, {}
        self.mask = self._draw_mask(self.action_space)
        if self.mask_form == "observed":
            return {"x": x, "action_mask": self._flat(self.mask)}, {}
        return x, {"action_mask": self.mask if self.mask_form == "mirrored" else self._flat(self.mask)}

    def _draw_mask(self, space):
        """One choice of each discrete element is forbidden."""
        if isinstance(space, spaces.Dict):
            return {key: self._draw_mask(part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self._draw_mask(part) for part in space)
        masks = [np.arange(n) != self.np_random.integers(n) for n, _ in choices(space, space.sample())]
        return np.concatenate(masks).astype(np.int8) if masks else None

    def _flat(self, mask):
        return np.concatenate([x for _, x in leaves(self.action_space, mask) if x is not None])


class Target(gym.Env):
    """One step. Each element of the action has a best value that depends on the observed sign, and pays its share."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space, pay=1):
        self.action_space, self.pay = action_space, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.choice([-1, 1]))
        return np.float32([self.sign]), {}

    def step(self, action):
        return np.float32([0]), self.pay * (1 - float(np.mean(self.errors(self.sign, action)))), True, False, {}

    def errors(self, sign, action):
        """For each element: 1 for a wrong choice, or the distance from its best value in half-ranges."""
        errors = []
        for space, value in leaves(self.action_space, action):
            for count, choice in choices(space, value):
                errors.append(float(choice != (len(errors) + (sign > 0)) % count))
            if isinstance(space, spaces.Box):
                for unit in np.ravel(2 * (value - space.low) / (space.high - space.low) - 1):
                    errors.append(abs(unit - 0.5 * sign * (-1) ** len(errors)))
        return errors


class Lock(Target):
    """Only one combination pays 1, though every other one that shares a choice with it is worse than the rest."""

    def __init__(self):
        super().__init__(spaces.MultiDiscrete([3, 3]))

    def errors(self, sign, action):
        return [(0.5, 2.0, 0.0)[np.count_nonzero(action == [2, 1])]]
