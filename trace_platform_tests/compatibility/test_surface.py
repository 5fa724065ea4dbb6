from trace_platform_tests.compatibility import surface


def test_all_that_was_released_is_still_there():
    assert sorted(surface.recorded() - surface.current()) == []


def test_all_that_is_public_is_recorded():
    assert sorted(surface.current() - surface.recorded()) == [], "run `make surface`"
