import pytest

import p2o_opt  # noqa: F401 (turns onnxruntime's telemetry off before any test imports it)

pytest.register_assert_rewrite("tests.support")
