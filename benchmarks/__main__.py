"""usage: python -m benchmarks [PART ...]     docs/performance.md has the results and the method."""

import os
import sys
from functools import partial

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from benchmarks import cases, fits, measure, terms, uses

PARTS = {
    "prototype": uses.prototype_and_prediction,
    "jmbayes2": partial(fits.against_jmbayes2, "pbc nn value", "pbc nn slope", seeds=3),
    "jmbayes2-renal": partial(fits.against_jmbayes2, "renal nn value"),
    "jmbayes2-graft": partial(fits.against_jmbayes2, "graft nn slope"),
    "jmbayes2-several": partial(fits.against_jmbayes2, "pbc nn markers", "pbc nn competing"),
    "models": fits.models,
    "baselines": fits.baselines,
    "drift": fits.drifts,
    "terms": terms.terms,
    "knots": fits.knots,
    "curves": fits.curves,
    "prediction": uses.prediction,
    "batch": uses.batch_and_command_line,
    "features": uses.features,
    "larger": fits.larger_models,
    "scale": fits.scale,
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(f"The parts are: {' '.join(PARTS)}")
    cases.RESULTS.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or PARTS:
        try:
            PARTS[name]()
        except cases.Missing as reason:
            print(f"Skipped {name}: it {reason}.")
            if name == "prototype":
                measure.show(
                    "Ours alone",
                    {
                        case: measure.alone(measure.fit, case, priors="asar")
                        for case in ("pbc nn slope", "pbc tt slope")
                    },
                )
