from fuzzing import samples, survives


def test_a_mutated_file_gives_a_result_or_an_input_error(tmp_path):
    cases = samples()
    seeds = range(15 * len(cases))
    results = [survives(cases[seed % len(cases)], seed, tmp_path / "file") for seed in seeds]
    assert 0.05 < sum(results) / len(results) < 0.95
