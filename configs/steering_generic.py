"""Steering from one camera of any size, such as a Donkey Car's. It needs no geometry and no other flag.

    python -m followme.main --config=configs/steering_generic.py --data=<a tub, or images and a table of angles>

The frame size, the steering unit and the number of steps come from the data. Results are in docs/steering.md.
"""

from ml_collections import ConfigDict

from followme.tasks.steering.config import steering_config
from followme.tasks.steering.geometry import SIMULATOR_FRAME_SIZE, SIMULATOR_GEOMETRY


def get_config() -> ConfigDict:
    config = steering_config("backbone")
    config.camera.size = (0, 0)
    config.update_from_flattened_dict(dict.fromkeys(SIMULATOR_GEOMETRY, 0.0))
    config.output.update(unit="auto", positive="auto")

    config.input.update(size=(64, 64), standardize=True)
    config.labels.update(scale=0.0, smoothing=0.1)
    config.augment.update(shift=0.1, dapple=0.6, colour=0.5, blur=0.7, noise=3.0)  # a real track is not symmetric
    config.model.dropout = 0.4

    config.update(num_steps=0, num_epochs=20.0, eval_every=0, eval_every_epochs=2.0)
    config.update(batch_size=32, ema_decay=0.99)
    config.optimizer.update(name="nadam", learning_rate=0.003, schedule="cosine", warmup=0.05)
    config.optimizer.update(weight_decay=0.3, b2=0.99)

    config.without_data.update(camera={"size": SIMULATOR_FRAME_SIZE}, vehicle={})
    config.without_data.update_from_flattened_dict(SIMULATOR_GEOMETRY)
    return config
