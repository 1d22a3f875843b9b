"""Train Stable-Baselines3 agents in egoview's environments: python examples/with_sb3.py"""

from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

import egoview

ENV_ID = "egoview/ObjectRecognition-v0"
run = egoview.train("toys", "runs/recognizer", agent="random", steps=1500)
extractor = {"features_extractor_class": egoview.GlimpseExtractor}
options = {"n_steps": 6, "batch_size": 512, "n_epochs": 4, "policy_kwargs": extractor}

# PPO selects moves and classes. MaskablePPO selects moves, and the run predicts the class.
for algorithm, overrides in {PPO: {"history": True}, MaskablePPO: {"classifier": run}}.items():
    settings = {"size": 32, "encoder": run, "reward": "each", **overrides}
    envs = egoview.make_sb3_env(ENV_ID, num_envs=256, world="toys", **settings)
    model = algorithm("MultiInputPolicy", envs, **options).learn(total_timesteps=200000)
    result = egoview.evaluate(model, "toys", **settings)
    print(f"{algorithm.__name__}: {result['policies']['agent']['accuracy'][-1]:.1%}")
