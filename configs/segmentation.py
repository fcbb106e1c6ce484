"""Semantic segmentation of your own images and masks. The classes, the sizes and the schedule come from the data.

    python -m followme.main --config=segmentation --data=DIRECTORY --config.model.backbone=resnet18

Without a backbone it trains a small encoder from scratch and downloads nothing. See docs/segmentation.md.
"""

from ml_collections import ConfigDict

from followme.tasks.segmentation.general.config import general_config


def get_config() -> ConfigDict:
    config = general_config()
    config.crops.update(scales=(0.75, 1.75), balanced=0.5)
    config.augment.update(flip=True, colour=0.35)
    config.loss.update(cross_entropy=1.0, dice=1.0, class_balance=0.25)

    config.update(batch_size=4, eval_batch_size=2, ema_decay=0.99)  # the average also steadies BatchNorm's statistics
    config.optimizer.update(name="adam", learning_rate=0.003, schedule="cosine", warmup=0.05)
    config.optimizer.update(weight_decay=0.05, b2=0.99)
    return config
