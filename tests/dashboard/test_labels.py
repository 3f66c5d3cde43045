from dage_nb.dashboard.labels import shortened


def test_long_names_that_differ_only_in_the_middle_show_where():
    regions = ("europe", "asia", "us_east_1", "us_east_2")
    names = [f"validate_the_quarterly_{region}_revenue_report_against_ledger" for region in regions]
    labels = shortened([*names, "short"])
    assert list(labels) == names
    assert all(
        region in labels[name] and len(labels[name]) < 30
        for region, name in zip(regions, names, strict=True)
    )


def test_names_that_would_still_read_alike_stay_whole():
    names = [
        f"{'a' * 30}{first}{'b' * 60}{second}{'c' * 30}" for first, second in ("11", "12", "21")
    ]
    assert list(shortened(names).values()) == names
