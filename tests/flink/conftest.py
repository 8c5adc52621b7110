import pytest

pytest.register_assert_rewrite("batch")

from harness import forget_settings  # noqa: E402

forget_settings()
