"""The accuracy of a recognizer with privileged information: the label, or all the views."""

import numpy as np
import torch
from torch import Tensor

from egoview.agents.agent import Agent
from egoview.agents.evaluation.episode_results import EpisodeResults
from egoview.agents.evaluation.rollout_runner import RolloutRunner, align_classes
from egoview.agents.training.augmentation import GlimpseAugmentation
from egoview.agents.training.data_module import SplitData
from egoview.agents.training.episode_loss import EpisodeLoss
from egoview.agents.training.initial_states import InitialStates
from egoview.core.arrays import to_numpy
from egoview.core.runtime.progress import track_progress
from egoview.envs.tasks.state_tree import select_rows

BATCH_SIZE = 128


def run_oracle(
    episodes: EpisodeLoss, initial_states: InitialStates, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """At each step, try every move and take the one with the largest margin for the true class.

    Returns:
        The poses (N, T, P) and the logits (N, T, classes).
    """
    state, memory = episodes.start_episodes(initial_states)
    poses, logits = [state.transition.pose], [memory.logits]
    move_indices = episodes.get_all_move_indices(len(labels))
    episode_count, move_count = move_indices.shape
    repeated_labels = labels.repeat_interleave(move_count)[:, None]
    first_rows = move_count * torch.arange(episode_count, device=labels.device)
    for _ in range(episodes.task.config.glimpses - 1):
        state, memory = episodes.advance_episodes(state, memory, move_indices)
        true_logits = memory.logits.gather(1, repeated_labels)[:, 0]
        best_other_logits = memory.logits.scatter(1, repeated_labels, -torch.inf).amax(dim=1)
        margins = (true_logits - best_other_logits).view(episode_count, move_count)
        best_rows = first_rows + margins.argmax(dim=1)
        state, memory = select_rows(state, best_rows), select_rows(memory, best_rows)
        poses.append(state.transition.pose)
        logits.append(memory.logits)
    return torch.stack(poses, dim=1), torch.stack(logits, dim=1)


def run_all_views(
    episodes: EpisodeLoss, initial_states: InitialStates, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Sum the single-view logits of all views of the scene, or around a walking agent's position.

    Returns:
        The initial poses (N, T, P) and the logits (N, T, classes), repeated for every glimpse.
    """
    motion_model = episodes.split.task.motion_model
    groups = motion_model.list_all_views(*initial_states)
    features = episodes.compute_features(groups.scenes.repeat(groups.view_counts), groups.locations)
    view_logits = episodes.agent.recogniser.score_view(features)
    group_sums = [logits.sum(dim=0) for logits in view_logits.split(groups.view_counts.tolist())]
    logits = torch.stack(group_sums)[groups.group_indices]
    poses = episodes.to_tensor(motion_model.get_poses(initial_states.locations))
    shape = (-1, episodes.task.config.glimpses, -1)
    return poses[:, None].expand(shape), logits[:, None].expand(shape)


UPPER_BOUNDS = {"oracle": run_oracle, "all-views": run_all_views}


@torch.no_grad()
def evaluate_upper_bound(name: str, agent: Agent, runner: RolloutRunner) -> EpisodeResults:
    """Run the bound `name` from the runner's initial states. The results have no beliefs."""
    simulator = runner.envs.simulator
    split = SplitData(simulator.task, simulator.view_cache)
    episodes = EpisodeLoss(agent, split, GlimpseAugmentation()).eval()
    alignment = align_classes(agent, runner.world)
    scenes, initial_poses = runner.starts
    locations = split.task.motion_model.find_nearest_locations(scenes, initial_poses)
    labels = runner.world.labels[scenes]
    pose_batches, answer_batches = [], []
    with track_progress(f"Evaluating {name}") as update_progress:
        for start in range(0, len(scenes), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            initial_states = InitialStates(scenes[batch], locations[batch])
            agent_labels = episodes.to_tensor(alignment.agent_indices[labels[batch]])
            poses, logits = UPPER_BOUNDS[name](episodes, initial_states, agent_labels)
            pose_batches.append(to_numpy(poses))
            answer_batches.append(to_numpy(logits)[..., alignment.agent_indices].argmax(axis=2))
            update_progress((start + BATCH_SIZE) / len(scenes))
    return EpisodeResults(
        scenes=scenes,
        labels=labels,
        poses=np.concatenate(pose_batches),
        answers=np.concatenate(answer_batches),
        classes=alignment.names,
    )
