"""Step a trained agent through one episode: python examples/own_loop.py runs/demo"""

import sys
from dataclasses import asdict

import gymnasium as gym

import egoview

agent = egoview.load_agent(sys.argv[1])
env = gym.make("egoview/ObjectRecognition-v0", world="toys", split="test", **asdict(agent.settings))
observation, info = env.reset(seed=0)
state, terminated = None, False
while not terminated:
    action, state = agent.predict(observation, state)
    _, predicted_class = action
    probability = agent.belief(state).max()
    print(f"at {info['pose']}: {agent.classes[predicted_class]}, probability {probability:.0%}")
    observation, reward, terminated, _, info = env.step(action)
print("true class:", agent.classes[info["label"]])
