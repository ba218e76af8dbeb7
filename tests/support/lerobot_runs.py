"""Runs `lerobot-train` on tiny policies, in this process or in its own."""

import json
import logging
import sys
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from accelerate.state import AcceleratorState
from draccus.wrappers import docstring
from lerobot.configs import PreTrainedConfig
from lerobot.envs import EnvConfig
from lerobot.scripts import lerobot_train
from safetensors.torch import load_file

import paimon_windows as pw
from tests.support.programs import free_port, start

PLUG_IN = "--dataset.discover_packages_path=paimon_windows.lerobot"
TOP = "observation.images.top"
_COMMON = ["--dataset.repo_id=local/test", "--policy.device=cpu", "--policy.pretrained_backbone_weights=null"]
_COMMON += ["--policy.push_to_hub=false", "--trackio.enable=false", "--num_workers=0", "--batch_size=4"]
_POLICIES = {
    "act": "chunk_size=4 n_action_steps=4 dim_model=16 n_heads=2 dim_feedforward=16 n_encoder_layers=1",
    "diffusion": "horizon=8 n_action_steps=4 drop_n_last_frames=3 down_dims=[16,32] diffusion_step_embed_dim=16 "
    "use_separate_rgb_encoder_per_camera=false",
}


def new(root, output, policy="act"):
    flags = [f"--policy.{flag}" for flag in _POLICIES[policy].split()]
    return [PLUG_IN, f"--dataset.root={root}", f"--output_dir={output}", f"--policy.type={policy}", *flags, *_COMMON]


def resumed(output, step):
    return [
        PLUG_IN,
        "--resume=true",
        f"--config_path={output}/checkpoints/{step:06}/pretrained_model/train_config.json",
    ]


def tuned(root, output, parent):
    flags = [f"--dataset.root={root}", f"--output_dir={output}", f"--policy.path={parent}"]
    return [PLUG_IN, *flags, *_COMMON]


def entries(**given):
    return f"--dataset.storage_options={json.dumps(given)}"


def _tiny_backbone(**_):
    """With the parts of a ResNet that the policies ask for. A real one makes a checkpoint of 130 MB."""
    layer4 = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 8, stride=8), torch.nn.BatchNorm2d(16))
    return torch.nn.Sequential(OrderedDict(layer4=layer4, avgpool=torch.nn.Identity(), fc=torch.nn.Linear(16, 1)))


def train(*flags, learns=True):
    """Returns the batches before preprocessing, all of them after it, the dataset's metadata, and the log."""
    seen = SimpleNamespace(batches=[], held_out=[], processed=[], meta=None, log=[])
    preprocess, make_policy = lerobot_train._preprocess_dataset_batch, lerobot_train.make_policy

    def preprocessing(batch, *others):
        copy = {name: each.clone() if isinstance(each, torch.Tensor) else each for name, each in batch.items()}
        (seen.batches if torch.is_grad_enabled() else seen.held_out).append(copy)
        seen.preprocessor = others[-1]
        seen.processed.append(preprocess(batch, *others))
        return seen.processed[-1]

    def making_policy(**arguments):
        seen.meta = arguments["ds_meta"]
        seen.config = arguments["cfg"]
        return make_policy(**arguments)

    handler = logging.Handler()
    handler.emit = lambda record: seen.log.append(record.getMessage())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["lerobot-train", *map(str, flags), *["--save_checkpoint=false"] * (not learns)])
        patch.setattr(lerobot_train, "_preprocess_dataset_batch", preprocessing)
        patch.setattr(lerobot_train, "make_policy", making_policy)
        patch.setattr(lerobot_train, "init_logging", lambda **_: logging.root.setLevel(logging.INFO))
        # Help texts, for which each parse would read LeRobot's source for seconds.
        patch.setattr(docstring, "get_attribute_docstring", lambda *_: docstring.AttributeDocString())
        # Half of a run would go into the flags of other policies and simulators, and into a search for plug-ins.
        choices = {name: PreTrainedConfig.get_choice_class(name) for name in _POLICIES}
        patch.setattr(PreTrainedConfig, "_choice_registry", choices)
        patch.setattr(EnvConfig, "_choice_registry", {})
        patch.setattr(lerobot_train, "register_third_party_plugins", lambda: None)
        patch.setattr(torchvision.models, "resnet18", _tiny_backbone)
        patch.setattr(logging.root, "handlers", [handler])
        if not learns:
            patch.setattr(lerobot_train, "update_policy", lambda tracker, *_, **__: (tracker, None))
        try:
            lerobot_train.main()
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)
    seen.log = "\n".join(seen.log)
    return seen


def launch_two(*flags):
    """As `accelerate launch` does on GPUs, which is also its only way to start several processes without MPI."""
    launcher = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    return start("-m", "accelerate.commands.launch", *launcher, "-m", "lerobot.scripts.lerobot_train", *flags)


def weights(output, step):
    return load_file(output / f"checkpoints/{step:06}/pretrained_model/model.safetensors")


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def samples(batches):
    return [{name: each[n] for name, each in batch.items()} for batch in batches for n in range(len(batch["task"]))]


def places(batches):
    return [(int(each["episode_index"]), int(each["frame_index"])) for each in samples(batches)]


def motion(take, length):
    return np.random.default_rng(take).normal(take, size=(length, 2))


def record(table, takes, length=6, camera=TOP, state="observation.state", change=lambda frame: frame, **arguments):
    """Each take has its own numbers and pictures, and one of two tasks."""
    options = {"fps": 30, "videos": [camera], "video_options": {"vcodec": "libx264"}} | arguments
    with pw.EpisodeWriter(table, **options) as writer:
        for take in takes:
            for index, values in enumerate(motion(take, length)):
                image = np.full((32, 64, 3), (20 * take, 20 * index, 128), np.uint8)
                frame = {camera: image, state: values, "action": -values, "task": f"task {take % 2}"}
                writer.add_frame(change(frame))
            writer.end_episode()
    return table
