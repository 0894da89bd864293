import pytest

pytest.register_assert_rewrite("tests.contract", "tests.lab.node", "tests.lab.site")
