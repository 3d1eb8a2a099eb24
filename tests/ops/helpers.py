"""Assertions for the tests of `ops`."""

import torch
from torch.testing import assert_close

CPU = torch.device("cpu")


def assert_close_with_gradients(actual, expected, *inputs):
    assert_close(actual, expected)
    output_grad = torch.randn_like(expected)
    assert_close(
        *(torch.autograd.grad(value, inputs, output_grad, retain_graph=True) for value in (actual, expected))
    )
