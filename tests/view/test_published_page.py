"""The published page in Chromium, from a public bucket on MinIO, with no other host."""

import shutil

import matplotlib
import numpy as np
import pyproj
import pytest
import requests
from affine import Affine
from zarr.codecs import GzipCodec, ZstdCodec

from terrazarr_serverless import Refused, open_pyramid, publish
from tests.s3_server import S3Server
from tests.view.site import Unlisted, Visitor, make_public, npm_packages, plain_server
from tests.view.stores import NORTH, WEST, centre, dataset, from_geotiff, pyramid, stored

pytestmark = pytest.mark.tools

BACKGROUND = (0xEC, 0xEF, 0xF1)
NOONS = np.datetime64("2024-02-28T12", "ns") + np.arange(3) * np.timedelta64(1, "D")
CUSTOM = "+proj=laea +lat_0=12 +lon_0=34 +datum=WGS84"


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    return npm_packages(tmp_path_factory.mktemp("npm"))


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with S3Server("minio", tmp_path_factory.mktemp("minio")) as server:
        server.client.create_bucket(Bucket="maps")
        make_public(server.client, "maps")
        yield server


@pytest.fixture
def put(minio, packages, request):
    """Uploads a store and publishes it there. Returns the page's address."""

    def put(store, **settings):
        url = minio.put(store, f"s3://maps/{request.node.name}.zarr")
        return publish(url, endpoint_url=minio.endpoint, **{"libraries": packages, **settings})

    return put


def test_a_packed_time_series(driver, put, tmp_path):
    values = np.random.default_rng(0).integers(0, 1000, (3, 301, 401), "int16")
    values[:, :128, :128] = -1
    attrs = {"scale_factor": 0.25, "add_offset": 101000.0, "_FillValue": -1, "units": "Pa"}
    variables = {
        "air": (("time", "y", "x"), values, attrs),
        "zeros": (("time", "y", "x"), np.zeros_like(values)),
    }
    data = dataset(variables, time=NOONS)
    store = pyramid(tmp_path / "out.zarr", data, chunk_size=64, shard_size=128, crs=CUSTOM)
    url = put(store)
    home = url.removesuffix("/index.html")
    assert requests.get(f"{home}/_terrazarr/manifest.json", timeout=30).status_code == 403
    np.testing.assert_array_equal(
        open_pyramid(home)["0"]["air"][1, 200], values[1, 200] / 4 + 101000
    )

    page, spot = Visitor(driver, url), centre(70, 95, 2)
    page.look(spot, 32)
    coarse = stored(store, "2/air")[0, 70, 95] / 4 + 101000
    assert page.value(spot, "level 2, mean; row 70, column 95") == f"{coarse:.8g} Pa"
    assert page.value(centre(10, 10, 2), "row 10, column 10") == "no data"
    assert page.colours(centre(10, 10, 2)) == [BACKGROUND]

    page.pick("time", "2024-02-29T12:00")
    page.look(spot := centre(300, 400), 0.5)
    exact = values[1, 300, 400] / 4 + 101000
    assert page.value(spot, "full resolution; row 300, column 400") == f"{exact:.8g} Pa"
    lon, lat = pyproj.Proj(CUSTOM)(*spot, inverse=True)
    assert page.text("place").startswith(f"{lat:.5f}"[:6]) and f"{lon:.5f}"[:6] in page.text(
        "place"
    )
    low, _, high = map(float, page.text("ticks").split())
    assert [low, high] == pytest.approx([101005, 101245], abs=2)
    colour = matplotlib.colormaps["viridis"]((exact - low) / (high - low), bytes=True)[:3]
    inside, outside = page.colours(spot, centre(301, 400))
    assert np.allclose(inside, colour, atol=5) and outside == BACKGROUND

    page.pick("variable", "zeros")
    page.wait(lambda: "variable=zeros" in driver.current_url)
    page = Visitor(driver, driver.current_url)
    assert page.menu("time").first_selected_option.text == "2024-02-29T12:00"
    assert page.value(spot, "row 300, column 400") == "0"
    assert page.colours(spot) != [BACKGROUND]
    assert page.text("problem") == ""


def test_true_colour_with_alpha_on_a_phone(driver, put, tmp_path):
    values = np.zeros((4, 40, 40), "uint8")
    values[0, :20, :20], values[1, :20, 20:], values[3] = 200, 150, 255
    values[3, 20:, 20:] = 0
    oblong = Affine(10, 0, WEST, 0, -7, NORTH)
    options = {"sharding": False, "compressor": ZstdCodec()}
    profile = {"photometric": "RGB", "alpha": "YES", "transform": oblong}
    url = put(from_geotiff(tmp_path / "out.zarr", values, options=options, **profile))
    phone = {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        page = Visitor(driver, url)
        corners = [
            (WEST + 10 * col, NORTH - 7 * row) for row in (18.5, 21.5) for col in (18.5, 21.5)
        ]
        assert page.colours(*corners) == [(200, 0, 0), (0, 150, 0), (0, 0, 0), BACKGROUND]
        assert page.run("return document.documentElement.scrollWidth") == 360
        assert page.run("return geozarrMap.getSize()[1]") > 400
    finally:
        driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_palette_on_a_rotated_grid(driver, put, tmp_path):
    values = np.full((1, 20, 20), 7, "uint8")
    values[0, 10:] = 9
    store = from_geotiff(
        tmp_path / "out.zarr",
        values,
        edit=lambda file: file.write_colormap(1, {7: (1, 2, 3, 255), 9: (200, 100, 0, 255)}),
        transform=Affine(8, 6, WEST, 6, -8, NORTH),
        options={"compressor": GzipCodec()},
    )
    page = Visitor(driver, put(store))
    assert page.colours(centre(5, 5), centre(15, 5)) == [(1, 2, 3), (200, 100, 0)]
    assert page.expect("legend", "9").split() == ["7", "9"]
    assert "rotated" in page.text("note")


def test_exact_values_and_attributes_that_stay_text(driver, put, tmp_path):
    markup = "</script><img src=x onerror=window.hacked=1> $title #?"
    name = "<b>a #1%"
    floats = np.full((8, 8), 0.1 + 0.2)
    floats[:4] = np.nan
    flags = {"flag_values": [1], "flag_meanings": "<img/src=x/onerror=window.hacked=1>"}
    variables = {
        name: (("y", "x"), floats, {"units": markup, "_FillValue": 1e20}),
        "big": (("y", "x"), np.full((8, 8), 2**64 - 3, "uint64")),
        "classes": (("y", "x"), np.ones((8, 8), "uint8"), flags),
        "ranged": (("y", "x"), np.full((8, 8), 254, "uint8"), {"valid_max": 100}),
        "waves": (("y", "x"), np.full((8, 8), 2j, "complex64")),
    }
    data = dataset(variables).assign_attrs(title=markup, summary=markup, institution=markup)
    page = Visitor(driver, put(pyramid(tmp_path / "out.zarr", data), variable=name))
    assert driver.title == page.text("credit") == markup
    assert page.colours(centre(2, 2)) == [BACKGROUND]
    assert page.value(centre(6, 2), "row 6") == f"0.30000000000000004 {markup}"
    texts = {"big": str(2**64 - 3), "waves": "phase 1.571, amplitude 2", "classes": "1 <img"}
    for variable, text in {"ranged": "no data", **texts}.items():
        page.pick("variable", variable)
        page.expect("value", text)
    assert page.text("legend") == flags["flag_meanings"]
    assert page.run("return [window.hacked, document.images.length]") == [None, 0]


def test_a_shard_that_was_replaced_or_damaged(driver, put, minio, tmp_path, request):
    rng = np.random.default_rng(0)
    editions = [rng.integers(0, top, (64, 64), "uint16") for top in (9, 60000)]
    old, new = (
        pyramid(tmp_path / f"{n}.zarr", dataset({"data": (("y", "x"), values)}), levels=1)
        for n, values in enumerate(editions)
    )
    url, (x, y) = put(old), centre(2, 2)
    page = Visitor(driver, f"{url}#at={x}_{y}_0.16")
    key = f"s3://maps/{request.node.name}.zarr/0/data/c/0/0"
    minio.put(new / "0/data/c/0/0", key)
    page.look(centre(62, 62), 0.16)
    assert page.value(centre(62, 62), "row 62, column 62") == str(editions[1][62, 62])

    shard = (new / "0/data/c/0/0").read_bytes()
    (new / "damaged").write_bytes(bytes(len(shard) - 260) + shard[-260:])
    minio.put(new / "damaged", key)
    driver.execute_cdp_cmd("Network.clearBrowserCache", {})
    Visitor(driver, url, drawn=False).expect("problem", "damaged")


def test_the_page_says_what_its_server_lacks(driver, minio, packages, tmp_path):
    store = pyramid(tmp_path / "out.zarr", dataset({"data": (("y", "x"), np.ones((8, 8)))}))
    publish(store)
    with plain_server(tmp_path) as site, plain_server(tmp_path) as other:
        url = f"{site}/out.zarr/index.html"
        Visitor(driver, url, drawn=False).expect("problem", "libraries could not be loaded")

        (tmp_path / "lib").symlink_to(packages)
        publish(store, libraries=f"{site}/lib", url=f"{other}/out.zarr")
        # This server tells versions apart only by the second in which they were written.
        driver.execute_cdp_cmd("Network.clearBrowserCache", {})
        Visitor(driver, url, drawn=False).expect("problem", "ignores Range requests")

        shutil.copy(store / "index.html", tmp_path / "copy.html")
        Visitor(driver, f"{site}/copy.html", drawn=False).expect("problem", "CORS rule")

        # MinIO lets every origin read.
        publish(store, url=f"{minio.endpoint}/maps/elsewhere.zarr")
        minio.put(store, "s3://maps/elsewhere.zarr")
        shutil.copy(store / "index.html", tmp_path / "again.html")
        assert Visitor(driver, f"{site}/again.html").value(centre(4, 4), "row 4") == "1"


def test_absent_chunks_that_the_server_refuses_are_empty(driver, packages, tmp_path):
    values = np.zeros((32, 32), "uint8")
    values[:16] = 5
    data = dataset({"data": (("y", "x"), values)})
    publish(pyramid(tmp_path / "out.zarr", data, nodata=0, sharding=False), libraries=packages)
    with plain_server(tmp_path, Unlisted) as site:
        page = Visitor(driver, f"{site}/out.zarr/index.html")
        assert page.value(centre(4, 4), "row 4,") == "5"
        assert page.value(centre(24, 4), "row 24,") == "no data"
        assert page.text("problem") == ""


def test_libraries_are_checked_and_kept(packages, tmp_path):
    store = pyramid(tmp_path / "out.zarr", dataset({"data": (("y", "x"), np.ones((8, 8)))}))
    folder = shutil.copytree(
        packages,
        tmp_path / "node_modules",
        ignore=lambda at, names: [
            name for name in names if at.endswith("/ol") and name not in ("dist", "ol.css")
        ],
    )
    publish(store, libraries=tmp_path)
    page = (store / "index.html").read_text()
    assert 'src="http' not in page and str(tmp_path) not in page
    (folder / "proj4/dist/proj4.js").write_text("altered")
    with pytest.raises(Refused, match="is not that of proj4"):
        publish(store, libraries=tmp_path)
    publish(store)
    assert (store / "index.html").read_text() == page
