"""Points on both sides of the antimeridian make one narrow grid, as rasters do."""

import math

import numpy as np
import pandas as pd
import pytest

from terrazarr_serverless import Refused
from terrazarr_serverless.points.detect import Points
from terrazarr_serverless.points.tables import describe
from tests.harness import convert, level, root_attrs

FIJI = pd.DataFrame({"lon": [179.5, -179.5, 10], "lat": [-0.5] * 3, "depth": [1.0, 2.0, 3.0]})
DEGREE = math.radians(6_378_137)


@pytest.mark.parametrize(
    "options",
    [
        {"bbox": (179, -1, -179, 0)},
        {"bbox": (179, -1, 181, 0)},
        {"extent": (179, -1, -179, 0)},
        {"extent": (179, -1, 181, 0)},
        {
            "extent": (179 * DEGREE, -DEGREE, 181 * DEGREE, 0),
            "to_crs": "EPSG:3857",
            "resolution": DEGREE,
        },
    ],
)
def test_a_box_across_the_seam_holds_the_points_of_both_sides(tmp_path, monkeypatch, options):
    monkeypatch.setattr(describe, "_FEW_POINTS", 0)
    FIJI.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    out = tmp_path / "out"
    convert(Points(tmp_path / "a.parquet"), out, **{"resolution": 1, **options})
    np.testing.assert_array_equal(level(out, 0, "depth"), [[1, 2]])
    size, _, west = root_attrs(out)["spatial:transform"][:3]
    assert west / size == pytest.approx(179)


def test_only_longitudes_have_a_seam(tmp_path):
    with pytest.raises(Refused, match="--extent has XMIN above XMAX"):
        convert(FIJI, tmp_path / "out", to_crs="EPSG:32760", resolution=1, extent=(9, 0, 1, 1))
