"""Encoders as users write them. `path(NAME)` is the value of the `encoder` setting."""

import torch
from torch import nn


def path(name):
    return f"{__file__}:{name}"


class Plain(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.linear = nn.Linear(shapes["observation"][0], 8)

    def forward(self, leaves):
        return self.after(self.linear(leaves["observation"]))

    def after(self, x):
        return x


class Regularized(Plain):
    def __init__(self, shapes):
        super().__init__(shapes)
        self.norm, self.dropout = nn.BatchNorm1d(8), nn.Dropout(0.5)
        self.frozen = nn.BatchNorm1d(8).eval()

    def after(self, x):
        return self.frozen(self.dropout(self.norm(x)))


class AlwaysDrops(Plain):
    def after(self, x):
        return nn.functional.dropout(x)


class UsesItsBatch(Plain):
    def after(self, x):
        return x - x.mean(0)


class TakesOnlyPairs(Plain):
    def after(self, x):
        return x.view(2, 8)


class Recurrent(Plain):
    def __init__(self, shapes):
        super().__init__(shapes)
        self.lstm = nn.LSTM(4, 3, num_layers=2, dropout=0.5, batch_first=True)

    def after(self, x):
        self.lstm.flatten_parameters()
        return self.lstm(x.view(-1, 2, 4))[0][:, -1]


class Repacks(Plain):
    """It does to its weight what `flatten_parameters()` does with cuDNN."""

    def after(self, x):
        self.linear.bias.data = self.linear.bias.data.clone()
        return x


class CallsItem(Plain):
    def after(self, x):
        return x / (1 + x.abs().max().item())


class CallsNumpy(Plain):
    def after(self, x):
        return x + torch.from_numpy(x.detach().numpy().round())


class Branches(Plain):
    def after(self, x):
        return x if x.isfinite().all() else x.nan_to_num()
