"""The cross-built server answers a request under qemu."""

from machines import BUILD, EMULATOR


def test_one_request(served_model):
    served_model.check_server(EMULATOR, BUILD / "bin/pyplex")
