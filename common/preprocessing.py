"""Where algorithms written against the first release import `Tensors` from."""

from greenroom.common.policies.preprocessing import Tensors

__all__ = ["Tensors"]
