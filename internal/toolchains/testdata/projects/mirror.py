"""Serves a package, greeting, to each language's tool, and lists the requests in ~/requests.

It has pytest and Maven's plugins too, from this machine's own packages.
"""
import hashlib, http.server, importlib.util, io, json, os, pathlib, subprocess, tarfile, tempfile, zipfile

SITE = "http://mirror.example.com"


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def tarred(top, files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    return out.getvalue()


def go():
    mod, at = "module example.com/greeting\n", "/go/example.com/greeting/@v/v1.0.0"
    files = {"go.mod": mod, "greeting.go": 'package greeting\n\nconst Text = "hello"\n'}
    return {at + ".info": '{"Version":"v1.0.0"}', at + ".mod": mod, at + ".zip": zipped({"example.com/greeting@v1.0.0/" + n: c for n, c in files.items()})}


def node():
    manifest = {"name": "greeting", "version": "1.0.0"}
    versions = {"1.0.0": {**manifest, "dist": {"tarball": SITE + "/node/greeting.tgz"}}}
    return {
        "/node/greeting": json.dumps({"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": versions}),
        "/node/greeting.tgz": tarred("package", {"package.json": json.dumps(manifest), "index.js": 'module.exports = "hello"'}),
    }


def wheel(name, files):
    info, file = f"{name}-1.0.dist-info/", f"{name}-1.0-py3-none-any.whl"
    files = {**files, info + "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n", info + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n", info + "RECORD": ""}
    return {f"/python/{name}/": f'<!DOCTYPE html><a href="{file}">{file}</a>', f"/python/{name}/{file}": zipped(files)}


def python():
    pytest = {}
    for module in filter(None, map(importlib.util.find_spec, ["pytest", "_pytest", "py", "pluggy", "iniconfig", "attr", "packaging"])):
        origin = pathlib.Path(module.origin)
        top = origin.parent if module.submodule_search_locations else origin
        pytest |= {str(file.relative_to(top.parent)): file.read_bytes() for file in [origin, *top.rglob("*.py")]}
    return wheel("greeting", {"greeting.py": 'TEXT = "hello"\n'}) | wheel("pytest", pytest)


def rust():
    crate = tarred("greeting-1.0.0", {"Cargo.toml": '[package]\nname = "greeting"\nversion = "1.0.0"\n', "src/lib.rs": 'pub const TEXT: &str = "hello";'})
    entry = {"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    # An index in git, which old releases of cargo can read too.
    index = pathlib.Path(tempfile.mkdtemp(dir=os.environ["HOME"]))
    (index / "gr/ee").mkdir(parents=True)
    (index / "gr/ee/greeting").write_text(json.dumps(entry))
    (index / "config.json").write_text(json.dumps({"dl": SITE + "/rust/{crate}.crate"}))
    subprocess.run("git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm index", shell=True, check=True, cwd=index)
    subprocess.Popen(["git", "daemon", "--export-all", f"--base-path={index}"])
    return {"/rust/greeting.crate": crate}


FILES = go() | node() | python() | rust()


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with open(os.path.expanduser("~/requests"), "a") as log:
            print(self.path, file=log)
        body, artifact = FILES.get(self.path), pathlib.Path("/usr/share/maven-repo", self.path.removeprefix("/java/").removesuffix(".sha1"))
        if self.path.startswith("/java/") and artifact.is_file():
            body = hashlib.sha1(artifact.read_bytes()).hexdigest() if self.path.endswith(".sha1") else artifact.read_bytes()
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body.encode() if isinstance(body, str) else body or b"")

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("192.0.2.7", 80), Mirror)
print("ready", flush=True)
server.serve_forever()
