from pathlib import Path

import pytest

from memtrial import About, Memory, System
from tests.running import adapter, begin_from, dataset, resume, spec_file, work


def personal():
    class Personal(System):
        stores, opened = "per-speaker", []

        def open(self):
            self.opened.append(self.store.name)

        def add(self, session):
            pass

        def search(self, query):
            return [Memory("Nothing.")]

        def about(self):
            return About("1")

        def drop(self):
            pass

    return Personal


@pytest.mark.parametrize(
    ("second", "entry", "stores", "recorded"),
    [
        ("Bob", {}, 2, "per-speaker"),
        ("assistant", {}, 1, None),
        ("Bob", {"stores": "one"}, 1, "one"),
    ],
)
def test_a_store_per_speaker_is_recommended_between_people(second, entry, stores, recorded):
    path, system = Path(dataset(1)), personal()
    path.write_text(path.read_text().replace("Bob", second))
    summary = work(systems=[{"name": adapter(system), **entry}]).summary()
    assert len(system.opened) == stores and summary.systems[0].knobs.get("stores") == recorded
    assert resume(source="spec.yaml").summary().verified and len(system.opened) == stores


def test_a_trial_keeps_the_stores_that_it_began_with():
    system = personal()
    system.stores = "one"
    work(systems=[adapter(system)], dataset=dataset(1))
    system.stores = "per-speaker"
    resume(source="spec.yaml", runs=2)
    assert len(system.opened) == 2


def test_a_trial_begun_from_another_keeps_its_stores_and_recommends_for_a_new_system():
    system = personal()
    systems = [adapter(system)]
    work(systems=systems, dataset=dataset(1))
    systems.append({"name": systems[0], "label": "added"})
    summary = begin_from(spec=spec_file(systems=systems)).summary()
    assert [each.knobs.get("stores") for each in summary.systems] == ["per-speaker"] * 2
    assert len(system.opened) == 4
