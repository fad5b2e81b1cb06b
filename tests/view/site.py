"""A public bucket on MinIO with the page's libraries from npm, and a visitor to a published map."""

import contextlib
import functools
import http.server
import io
import json
import shutil
import subprocess
import threading

from PIL import Image
from selenium.common.exceptions import TimeoutException
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.support.ui import Select, WebDriverWait

from terrazarr_serverless.publish.libraries import VERSIONS


def npm_packages(folder):
    """Unpacks the pinned packages as npm would install them, without their dependencies."""
    assert shutil.which("npm"), "Install npm."
    for name, version in VERSIONS.items():
        command = ["npm", "pack", "--silent", "--prefer-offline", f"{name}@{version}"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        shutil.unpack_archive(folder / f"{name}-{version}.tgz", folder, filter="data")
        (folder / "package").rename(folder / name)
    return folder


def make_public(client, bucket, store="*.zarr"):
    """The policy of docs/publishing.md: anyone reads, nobody lists, and the ledger is private."""
    keys = ("index.html", "item.json", "thumbnail.png", "zarr.json", "?/*", "??/*")
    resources = [f"arn:aws:s3:::{bucket}/{store}/{key}" for key in keys]
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": resources}
    policy = {"Version": "2012-10-17", "Statement": [rule]}
    client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))


class Unlisted(http.server.SimpleHTTPRequestHandler):
    """Answers as S3 does to those who may not list."""

    def send_error(self, *_):
        super().send_error(403)


@contextlib.contextmanager
def plain_server(folder, kind=http.server.SimpleHTTPRequestHandler):
    """Python's own, which knows neither Range nor CORS."""
    handler = functools.partial(kind, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Visitor:
    """Positions are on the map's plane, which for a north-up grid is its CRS."""

    def __init__(self, driver, url, drawn=True):
        self.driver, self.run = driver, driver.execute_script
        driver.get("about:blank")
        driver.get(url)
        if drawn:
            self.settle()

    def wait(self, condition):
        try:
            return WebDriverWait(self.driver, 45, 0.02).until(lambda _: condition())
        except TimeoutException:
            shown = [self.text(name) for name in ("problem", "value", "place")]
            raise AssertionError(f"{shown}; {self.driver.get_log('browser')}") from None

    def settle(self):
        self.wait(lambda: self.run("return !!window.geozarrMap"))
        self.run(
            "return new Promise(done => {"
            "geozarrMap.once('rendercomplete', () => done()); geozarrMap.render()})"
        )

    def text(self, name):
        return self.run("return document.getElementById(arguments[0]).innerText", name)

    def expect(self, name, part):
        self.wait(lambda: part in self.text(name))
        return self.text(name)

    def menu(self, name):
        return Select(self.run("return document.getElementsByName(arguments[0])[0]", name))

    def pick(self, name, label):
        self.menu(name).select_by_visible_text(label)
        self.settle()

    def look(self, position, resolution):
        script = "const view = geozarrMap.getView(); view.setResolution(arguments[1]);"
        self.run(f"{script} view.setCenter(arguments[0])", position, resolution)
        self.settle()

    def screen(self, position):
        return self.run(
            "const box = geozarrMap.getViewport().getBoundingClientRect();"
            "const [x, y] = geozarrMap.getPixelFromCoordinate(arguments[0]);"
            "return [box.left + x, box.top + y].map(Math.round)",
            position,
        )

    def value(self, position, place):
        """Points at a position, and reads its value once the page names that place."""
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(*self.screen(position))
        actions.perform()
        self.expect("place", place)
        return self.text("value")

    def colours(self, *positions):
        shot = Image.open(io.BytesIO(self.driver.get_screenshot_as_png())).convert("RGB")
        return [shot.getpixel(tuple(self.screen(position))) for position in positions]
