import pytest


@pytest.mark.slow
def test_the_starter_passes_and_can_fail(project):
    written = project.cli("init")
    assert written.code == 0, written.output
    assert "evals/starter_eval.py" in written.stdout

    assert project.gate("--strict").code == 0

    starter = project.root / "evals" / "starter_eval.py"
    starter.write_text(starter.read_text().replace('"1001": "in transit"', '"1001": "lost"'))
    assert project.gate().code == 1


@pytest.mark.slow
def test_the_yaml_starter_passes_beside_the_other_and_can_fail(project):
    assert project.cli("init").code == 0
    assert "evals/starter.eval.yaml" in project.cli("init", "--yaml").stdout
    passed = project.gate("--strict")
    assert passed.code == 0, passed.output

    starter = project.root / "evals" / "starter.eval.yaml"
    starter.write_text(starter.read_text().replace("opened a ticket", "sent a refund"))
    assert project.gate().code == 1


def test_cwd_chooses_the_folder(project):
    (project.root / "my app").mkdir()
    written = project.cli("init", "--cwd", "my app")
    assert "evalgate run --cwd 'my app'" in written.stdout
    assert (project.root / "my app" / "evals" / "starter_eval.py").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["evals/starter_eval.py", "evals"])
def test_nothing_is_overwritten(project, name):
    mine = project.write(name, "mine")
    refused = project.cli("init")
    assert refused.code == 2
    assert f"{name} already exists" in refused.output
    assert mine.read_text() == "mine"


@pytest.mark.slow
def test_a_missing_folder_is_refused(project):
    refused = project.cli("init", "--cwd", "nowhere")
    assert refused.code == 2
    assert "nowhere" in refused.output
    assert not (project.root / "nowhere").exists()
