from dage_nb.engine import events as ev
from dage_nb.engine.state import RunState


def test_a_nodes_time_leaves_out_its_wait_for_a_person():
    events = [
        ev.NodesAdded((ev.NodeInfo("ok", "approval", "produce", "", ()),)),
        ev.NodeStarted("ok", time=10),
        ev.NodeWaiting("ok", "Go?", time=11),
        ev.NodeAnswered("ok", "approve", time=70),
        ev.NodeEnded("ok", "success", time=72),
    ]
    assert RunState(events).nodes["ok"].seconds == 3
