# Runs the snippet on stdin as a notebook would run a cell. The last thing on
# stderr is a NUL, the nonce that is its argument, and the evaluation as JSON.
def main():
    import os, sys

    # As for any script, the workspace comes first, but not for these imports.
    path, sys.path[:] = sys.path[:], [entry for entry in sys.path if entry]
    import ast, atexit, base64, io, json, linecache, traceback

    sys.path[:] = path
    name, nonce, pid = "<snippet>", sys.argv.pop(), os.getpid()
    report, channel = {}, os.fdopen(os.dup(2), "wb", 0)

    @atexit.register  # first, so it runs after threads and the snippet's own handlers
    def send():
        if os.getpid() == pid:
            os.write(channel.fileno(), b"\0" + nonce.encode())
            with os.fdopen(os.dup(channel.fileno()), "w") as rest:
                json.dump(report, rest)

    def forms(value):
        found = {"is_main_result": True, "text": value if isinstance(value, str) else repr(value)}
        for form in ("png", "jpeg", "svg"):
            try:
                image = getattr(value, "_repr_%s_" % form)()
            except Exception:  # most values have no such form
                continue
            image = image[0] if isinstance(image, tuple) else image  # without its metadata
            if isinstance(image, bytes) and form != "svg":
                image = base64.b64encode(image).decode()
            if isinstance(image, str):  # a PNG or JPEG is then in base64 already
                found[form] = image
        return found

    def figures():
        pyplot = sys.modules.get("matplotlib.pyplot")
        for number in pyplot.get_fignums() if pyplot else ():
            figure, png = pyplot.figure(number), io.BytesIO()
            figure.savefig(png, format="png")
            yield {"text": repr(figure), "png": base64.b64encode(png.getvalue()).decode()}

    source = sys.stdin.buffer.read().decode("utf-8-sig")
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    scope = sys.modules["__main__"].__dict__
    del scope["main"]
    try:
        tree = compile(source, name, "exec", ast.PyCF_ONLY_AST)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec"), scope)
        value = last and eval(compile(ast.Expression(last.value), name, "eval"), scope)
        report["results"] = list(figures()) + ([] if value is None else [forms(value)])
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code not in (None, 0):
            lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
            report["error"] = {"name": type(error).__name__, "value": str(error), "traceback": "".join(lines)}


main()
