from torch import nn


def net(features, outputs):
    return nn.Sequential(nn.Linear(features, 3), nn.BatchNorm1d(3), nn.Linear(3, outputs))
