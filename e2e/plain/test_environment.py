from voxcpm2_talker.machine.cores import SPINS


def test_the_engine_gets_the_short_spin(server):
    (engine,) = [process for process in server.family() if "EngineCore" in process.name()]
    assert engine.environ()["GOMP_SPINCOUNT"] == SPINS
