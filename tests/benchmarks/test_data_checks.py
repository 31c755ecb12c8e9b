from benchmarks import data_checks


def test_data_checks_counts_a_fault_as_detected_only_by_its_own_check():
    generate = data_checks.repeat_rows
    expected = data_checks.simulate_case("", "duplicates", generate, range(2))
    assert (expected["Detected"], expected["False alarms"]) == (2, 0)
    unexpected = data_checks.simulate_case("", "drift", generate, range(2))
    assert (unexpected["Detected"], unexpected["False alarms"]) == (0, 2)


def test_data_checks_prints_its_tables(capsys):
    data_checks.main(["--toy"])
    assert capsys.readouterr().out.count("| total |") == 2
