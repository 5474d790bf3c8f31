import ast, base64, builtins, json, linecache, os, signal, traceback

FORMATS = ("html", "markdown", "svg", "latex", "javascript", "png", "jpeg", "pdf", "json")

cells, reports = open(3, encoding="utf-8"), open(4, "w", buffering=1)
os.set_inheritable(3, False)
os.set_inheritable(4, False)
scope = {"__name__": "__main__"}


def show(value, main=False):
    text = repr(value)
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    result = {"type": "result", "is_main_result": main, "text": text}
    for name in FORMATS:
        render = getattr(type(value), f"_repr_{name}_", None)
        shown = render and render(value)
        if shown is not None:
            result[name] = base64.b64encode(shown).decode() if isinstance(shown, bytes) else shown
    print(json.dumps(result), file=reports)


def run(code, name):
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    tree = compile(code, name, "exec", ast.PyCF_ONLY_AST)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, name, "exec"), scope)
    value = last and eval(compile(ast.Expression(last.value), name, "eval"), scope)
    if value is not None:
        show(value, main=True)


def fail(error):
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is not scope:
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames))
    print(json.dumps({"type": "error", "name": type(error).__name__, "value": str(error), "traceback": trace}), file=reports)


builtins.display = show
signal.signal(signal.SIGINT, signal.SIG_IGN)
print(file=reports)
for count, request in enumerate(cells, 1):
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        run(json.loads(request), f"Cell In[{count}]")
    except BaseException as error:
        fail(error)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print(file=reports)
