FLOW = "nodes: {a: {persona: critic, prompt: Read it., cache: true, role: context}}"


def test_a_persona_with_no_file_is_built_in_or_else_only_named(project):
    assert project.run(FLOW).ok and "Your role: critic. Look for" in project.prompt("a")
    assert project.run(FLOW.replace("critic", "poet")).ok
    assert project.prompt("a") == "Your role: poet.\n\nRead it."


def test_its_file_gives_the_instructions_and_an_edit_spoils_the_cache(project):
    project.write(".pi/agents/critic.md", "---\nname: critic\nmodel: big\n---\nBe harsh.")
    assert "not its model" in project.dage("run", project.flow(FLOW)).stderr
    assert project.prompt("a").startswith("Be harsh.\n") and "big" not in project.prompt("a")
    assert project.run(FLOW)["a"].reused
    project.write(".pi/agents/critic.md", "Be kind.")
    assert project.run(FLOW).ok and "Be kind." in project.prompt("a")
