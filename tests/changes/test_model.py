"""Random days of a user and their agents, against an oracle that knows what each line should be.

Each file is a row of slots, with a fixed line between them. The user has slots of their own, and
so has each agent. A slot has one value in the files and one in each branch.
"""

import os
import random
import signal

import pytest
from support.obedient import agent, obeying
from support.project import eventually

import dage_nb

FILES, AGENTS = ("one.txt", "two.txt"), ("a", "b")
SLOTS = [(name, owner) for name in FILES for owner in (*AGENTS, "user")]
EMPTY = dict.fromkeys(SLOTS, "")


def rendered(values, name):
    return "".join(f"{owner}: {values[n, owner]}\n--\n" for n, owner in SLOTS if n == name)


class Day:
    def __init__(self, project, chance):
        self.project, self.chance, self.count = project, chance, 0
        self.files, self.branch = EMPTY.copy(), "main"
        self.words = {name: f"{name}0" for name in AGENTS}  # what each prompt says to add
        self.last = None  # the last run, with the words that it rests on
        self.loose = {name: set() for name in AGENTS}  # neither approved nor committed
        self.notes = {}  # the user's untracked files
        obeying(project).init_git(**{name: rendered(EMPTY, name) for name in FILES})
        # Git's times are whole seconds, and a day here takes only a few.
        project.env["GIT_COMMITTER_DATE"] = "2020-01-01T00:00:00Z"
        self.branches = {"main": EMPTY.copy(), "other": EMPTY.copy()}
        project.git("branch", "other")

    def nodes(self):
        def adding(name, **keys):
            command = f"sed -i '/^{name}:/s/$/ {self.words[name]}/' {' '.join(FILES)}"
            return agent(f"{command}; [ ! -e $OUTSIDE/pause ] || both working go", **keys)

        tidy = {"deps": ["a", "b"], "cmd": f"sed -i -E '/^[ab]:/s/:  +/: /' {' '.join(FILES)}"}
        land = {"type": "approval", "review": True, "deps": ["tidy"]}
        return {"a": adding("a"), "b": adding("b"), "tidy": tidy, "land": land}

    def words_in(self, name):
        return self.files[FILES[0], name].split()

    def put(self, name, words):
        for file in FILES:
            self.files[file, name] = " ".join(words)

    def check(self):
        for name in FILES:
            found = [line.split() for line in self.project.read(name).splitlines()]
            assert found == [line.split() for line in rendered(self.files, name).splitlines()]
        assert {name: self.project.read(name) for name in self.notes} == self.notes

    def edit(self):
        self.count += 1
        file = self.chance.choice(FILES)
        old, self.files[file, "user"] = self.files[file, "user"], f"mine{self.count}"
        text = self.project.read(file).replace(f"user: {old}\n", f"user: mine{self.count}\n")
        self.project.write(file, text)
        self.notes[f"note{self.count}"] = "mine"
        self.project.write(f"note{self.count}", "mine")

    def reword(self):
        self.count += 1
        name = self.chance.choice(AGENTS)
        self.words[name] = f"{name}{self.count}"

    def replace_outdated(self):
        for name, word in self.words.items():
            outdated = self.loose[name] - {word}
            self.put(name, [one for one in self.words_in(name) if one not in outdated])
            self.loose[name] -= outdated

    def run(self, answer=None):
        self.replace_outdated()
        missing = [name for name, word in self.words.items() if word not in self.words_in(name)]
        flow = dage_nb.load(self.flow_file())
        foreseen = flow.dry_run()
        run = flow.run(**{answer: "land"} if answer else {})
        assert run["tidy"].status == "success", run.report()
        asked = self.project.asked()
        assert set(asked) <= set(missing), "work that is in the files was paid for again"
        assert all(foreseen[name] for name in asked), "the forecast said that it is reused"
        for name in missing:
            self.put(name, [*self.words_in(name), self.words[name]])
            self.loose[name].add(self.words[name])
        self.last = run, dict(self.words)
        if answer == "reject":
            for name, loose in self.loose.items():
                self.put(name, [word for word in self.words_in(name) if word not in loose])
        if answer:
            self.loose = {name: set() for name in AGENTS}
            self.last = None

    def approve(self):
        self.run("approve")

    def reject(self):
        self.run("reject")

    def kill(self):
        """The user saves while the agents work, and the run dies. Nothing of it may show."""
        self.count += 1
        self.words = {name: f"{name}{self.count}" for name in AGENTS}
        self.replace_outdated()
        pause, working = self.project.outside / "pause", self.project.outside / "working"
        pause.touch()
        process = self.project.start(self.flow_file(), start_new_session=True)
        assert eventually(working.exists)
        self.edit()
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        pause.unlink()
        working.unlink()
        self.project.asked()
        self.last = None

    def flow_file(self):
        return self.project.flow({"nodes": self.nodes()})

    def undo_and_apply(self):
        if not self.last or any(word not in self.loose[n] for n, word in self.last[1].items()):
            return
        (run, words), before = self.last, self.files.copy()
        run.undo()
        for name, word in words.items():
            self.put(name, [one for one in self.words_in(name) if one != word])
        self.check()
        assert run.undo() == []
        if self.chance.random() < 0.5:
            run.apply()
            self.files = before
        else:
            self.loose, self.last = {n: self.loose[n] - {words[n]} for n in AGENTS}, None

    def commit(self):
        self.project.git("commit", "-q", "--allow-empty", "-m", "mine", *FILES)
        self.branches[self.branch] = self.files.copy()
        self.loose, self.last = {name: set() for name in AGENTS}, None

    def switch(self):
        self.commit()
        self.branch = "other" if self.branch == "main" else "main"
        self.project.git("switch", "-q", self.branch)
        self.files = self.branches[self.branch].copy()


@pytest.mark.parametrize("seed", range(int(os.environ.get("DAGE_MODEL_SEEDS", "3"))))
def test_no_byte_of_the_users_is_lost_and_no_verb_disagrees_with_another(project, seed):
    chance = random.Random(seed)
    day, done = Day(project, chance), []
    steps = [day.edit, day.reword, day.run, day.undo_and_apply] * 3
    steps += [day.run, day.approve, day.reject, day.reject, day.kill, day.commit, day.switch]
    for step in chance.sample(steps, len(steps)):
        done.append(step.__name__)
        try:
            step()
            day.check()
        except (AssertionError, dage_nb.FlowError) as error:
            error.add_note(" ".join(done))
            raise
