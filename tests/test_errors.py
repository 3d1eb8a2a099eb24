"""The helpers of error messages."""

import sys

import pytest

from recbole_hcmkr.errors import quote_argument


@pytest.mark.parametrize(
    ("platform", "argument", "expected"),
    [
        ("linux", "my runs/$a", "'my runs/$a'"),
        ("win32", r"C:\runs\HCMKR-1", r"C:\runs\HCMKR-1"),
        ("win32", r"C:\My runs\a", r'"C:\My runs\a"'),
        ("win32", "R&D\\", r'"R&D\\"'),
    ],
)
def test_an_argument_is_quoted_for_the_platform(platform, argument, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert quote_argument(argument) == expected
