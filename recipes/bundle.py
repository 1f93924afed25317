"""Store a run's model as the bundled one, with the preset's settings, and its matrices in float16 to halve the file.

python recipes/bundle.py RUN
"""

import sys

from occstream.model.config import ModelConfig
from occstream.model.files import BUNDLED_MODEL, load_model, save_model

model = load_model(sys.argv[1])
model.config = ModelConfig()
for weights in model.parameters():
    if weights.ndim > 1:
        weights.data = weights.data.half()
save_model(model, BUNDLED_MODEL)
print(f"{BUNDLED_MODEL}: {BUNDLED_MODEL.stat().st_size / 1e6:.1f} MB")
