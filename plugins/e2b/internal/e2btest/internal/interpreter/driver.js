// A function, so that cells are free to use these names.
(async () => {
  const fs = require('fs'), readline = require('readline'), util = require('util'), vm = require('vm');
  const report = (line) => fs.writeFileSync(4, (line ? JSON.stringify(line) : '') + '\n');
  process.on('SIGINT', () => {});
  report();
  for await (const request of readline.createInterface({ input: fs.createReadStream(null, { fd: 3 }) })) {
    try {
      const value = await vm.runInThisContext(JSON.parse(request), { filename: 'cell', breakOnSigint: true });
      if (value !== undefined) {
        report({ type: 'result', is_main_result: true, text: typeof value === 'string' ? value : util.inspect(value) });
      }
    } catch (error) {
      report({ type: 'error', name: error?.name ?? 'Error', value: String(error?.message ?? error), traceback: error?.stack ?? '' });
    }
    report();
  }
})();
