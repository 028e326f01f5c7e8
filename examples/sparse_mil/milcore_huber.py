"""The Huberized hinge loss, which is quadratic for margins between 0 and 1."""

import numpy as np

from milcore.core import Loss, hookimpl


def value(c):
    return np.clip(1 - c, 0, 1) ** 2 / 2 + np.maximum(0, -c)


def slope(c):
    return -np.clip(1 - c, 0, 1)


def curvature(c):
    return 1.0 * ((c > 0) & (c < 1))


def tangent(t):
    t = np.clip(t, 0, 1)
    return t, t - t**2 / 2


def conic(cp, c):
    return cp.huber(cp.pos(1 - c), 1) / 2


HUBER = Loss("huber_hinge", value, slope, curvature, lipschitz=1.0, tangent=tangent, conic=conic)


@hookimpl
def register_losses():
    return [HUBER]
