"""Erasures and writes to large subjects take bounded steps. All data is made up."""

from itertools import count

import msgspec
import numpy as np
import pandas as pd
import pytest

from app.errors import TooLarge, Unavailable
from app.schemas.fits import RefitRequest
from app.schemas.ledger import PruneOptions
from app.services.erasure import refit_copies
from app.services.erasure.erasure import erase_matching, erase_one
from app.services.ledger.retention import prune
from app.services.models.fit_spec import fields_of
from app.services.models.fits import fit_now
from app.services.models.refits import plan_refit
from app.storage import dataset_chunks, datasets, models, versions
from app.storage.formats import ColumnTypes
from app.storage.ledger import subjects, writer
from benchmarks.simulation import simulation
from tests.services.ledger.test_interrupted_deletions import figures, fill, killed_at


def refitted(world):
    """The customer `gone` has the only negative values of x."""
    x, noise = np.random.default_rng(0).random(size=(2, 90))
    customers = np.resize(["gone", "north", "south"], 90)
    rows = pd.DataFrame({"customer": customers, "x": np.where(customers == "gone", -1 - x, x), "y": x + noise})
    name = world.fit(rows[customers != "gone"], "y ~ x + customer", unseen="pool")
    world.report(name, world.predict(name, rows[["customer", "x"]]), rows["y"].to_numpy() + 1)
    refit(world, name)
    return name


def refit(world, name):
    fit_now(world.context, plan_refit(world.context, ref=name, request=RefitRequest()), None)


def copy_of(world, name, number=2):
    with world.context.database.read() as tx:
        copy = datasets.by_id(tx, versions.find(tx, models.find(tx, name).id, number).recorded_id)
        types = msgspec.json.decode(copy.description, type=ColumnTypes)
        layout = {field.name: (place, field.type) for place, field in enumerate(fields_of(types))}
        (chunk,) = dataset_chunks.chunks_of(tx, copy.id, copy.rows)
        return dataset_chunks.read(tx, chunk, layout)


@pytest.mark.slow
@pytest.mark.parametrize("pruned", [False, True])
def test_an_erasure_that_stops_between_two_columns_of_a_copy_is_finished_by_the_next(database, monkeypatch, pruned):
    def erase(context, name):
        erase_matching(context, name, PruneOptions(where=["customer:gone"]))

    monkeypatch.setattr(refit_copies, "STEP_CELLS", 1)
    with simulation(database) as world:
        for step in count():
            name = refitted(world)
            if pruned:
                prune(world.context, name, PruneOptions(until="2199-01-01"))
            assert (copy_of(world, name)["x"].values < 0).sum() == 30
            if was_killed := killed_at(step, erase, world.context, name):
                erase(world.context, name)
            copy = copy_of(world, name)
            assert list(copy["customer"].levels) == ["north", "south"]
            assert [np.flatnonzero(copy[each].missing()).tolist() for each in ("x", "y")] == [[*range(0, 90, 3)]] * 2
            if not was_killed:
                break
        assert step >= 2


def after_the_first_step(world, monkeypatch, work):
    def once():
        monkeypatch.undo()
        work()

    monkeypatch.setattr(world.context.database, "yield_lock", once)


def knows(world, name, number, level):
    with world.context.database.read() as tx:
        model_id = models.find(tx, name).id
        return level in versions.find(tx, model_id, number).report + str(versions.data_of(tx, model_id, number))


def test_a_refit_that_ends_between_two_steps_of_an_erasure_keeps_nothing_of_it(database, monkeypatch):
    with simulation(database) as world:
        name = refitted(world)
        after_the_first_step(world, monkeypatch, lambda: refit(world, name))
        erased = erase_matching(world.context, name, PruneOptions(where=["customer:gone"]))
        assert not (copy_of(world, name, 3)["x"].values < 0).any()
        assert not knows(world, name, 3, "gone")
        assert erased == {"deleted": 30, "learnt_by": [2, 3]}


@pytest.mark.parametrize("cut_short", [False, True])
def test_two_erasures_at_once_take_out_the_level_that_only_they_shared(database, monkeypatch, cut_short):
    def erase_the_other():
        erase_one(world.context, name, ids[1])
        if cut_short:
            raise Unavailable("database_unavailable", "The database went away.")

    with simulation(database) as world:
        name = refitted(world)
        ids = world.predict(name, pd.DataFrame({"customer": "twice", "x": [0.2, 0.7]}))
        world.report(name, ids, np.array([1.0, 2.0]))
        refit(world, name)
        assert knows(world, name, 3, "twice")
        after_the_first_step(world, monkeypatch, erase_the_other)
        if cut_short:
            with pytest.raises(Unavailable):
                erase_one(world.context, name, ids[0])
        assert erase_one(world.context, name, ids[0]) == {"deleted": 1, "learnt_by": [3]}
        assert not knows(world, name, 3, "twice")


def test_a_step_takes_few_subjects_predictions_and_few_keys(database):
    machines = np.concatenate([np.arange(4000) % 40, 40 + np.arange(2000)])
    with simulation(database) as world:
        name = world.fit(None, "y ~ 0 + x", coefficients={"x": 1})
        for rows in [machines, *[machines[:4000]] * 7]:
            world.predict(name, pd.DataFrame({"x": 1.0, "machine": rows}), subject_column="machine")
        with world.context.database.read() as tx:
            steps = writer.in_steps(tx, model_id := models.find(tx, name).id, np.arange(6000))
            assert sorted(np.concatenate(steps).tolist()) == list(range(6000))
            for step in steps:
                assert len(step) <= writer.STEP_KEYS and (np.diff(step) > 0).all()
                assert 800 * len(set(machines[step[step < 4000]])) <= writer.STEP_SUBJECT_PREDICTIONS + 800

            def refuse(seconds):
                raise TooLarge("too_large", str(seconds))

            # Eight subjects of 800 predictions were looked at, and not all forty.
            with pytest.raises(TooLarge, match=r"0\.006[34]"):
                subjects.grouped(tx, model_id, [str(each) for each in range(40)], 10**6, refuse)


def test_large_subjects_that_are_written_in_parts_give_the_same_report(database, monkeypatch):
    with simulation(database) as world:
        expected = figures(world.context, fill(world))
        monkeypatch.setattr(subjects, "_PART_MEMBERS", 30)
        assert figures(world.context, fill(world)) == expected
