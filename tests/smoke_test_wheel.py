"""Install egoview read-only, and pretrain, train and evaluate from outside the checkout.

    python tests/smoke_test_wheel.py [REQUIREMENT]

REQUIREMENT is anything that pip accepts, such as a git URL. The default is a wheel of this
checkout. Dependencies come from the Python that runs this script.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = """
import sys
import gymnasium as gym
import egoview

if __name__ == "__main__":
    assert egoview.__file__.startswith(sys.argv[1]), egoview.__file__
    toys = egoview.open_world("toys").select(range(0, 3000, 20))
    encoder = egoview.pretrain(toys, "encoder", method="psd", steps=5, size=16)
    egoview.evaluate(egoview.train(toys, "agent", encoder=encoder, steps=5), toys)
    for context in ("fork", "spawn"):
        envs = gym.make_vec("egoview/ObjectRecognition-v0", 2, "async", {"context": context})
        envs.reset(seed=0)
        envs.step(envs.action_space.sample())
        envs.close()
"""

with tempfile.TemporaryDirectory() as directory_name:
    directory = Path(directory_name)
    site_directory = directory / "site"
    pip = [sys.executable, "-m", "pip", "-q"]
    requirements = sys.argv[1:]
    if not requirements:
        checkout = Path(__file__).parents[1]
        subprocess.check_call([*pip, "wheel", "--no-deps", "-w", directory, checkout])
        requirements = list(directory.glob("*.whl"))
    subprocess.check_call([*pip, "install", "--no-deps", "--target", site_directory, *requirements])
    installed_paths = set(site_directory.rglob("*"))
    assert site_directory / "egoview" / "py.typed" in installed_paths
    for path in installed_paths:
        path.chmod(0o555)
    (directory / "script.py").write_text(SCRIPT)
    environment = os.environ | {
        "PYTHONPATH": str(site_directory),
        "EGOVIEW_CACHE": str(directory / "cache"),
        "DISPLAY": "",
    }
    command = [sys.executable, "script.py", site_directory]
    subprocess.check_call(command, cwd=directory, env=environment)
    # File permissions do not restrict root, so compare the file lists too.
    assert set(site_directory.rglob("*")) == installed_paths, "egoview wrote into its installation"
    print("The installed package runs.")
