// The peer of javascript.go: quickjs-wasi with its default options, which meter nothing.
//
//   node javascript.mjs                     times the tasks on stdin, one JSON line each
//   node javascript.mjs HEAP SOURCE         evaluates in a stored heap, and stores it again
import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { QuickJS } from 'quickjs-wasi';

const options = { wasm: new WebAssembly.Module(readFileSync(process.env.SANDFORM_JS_ENGINE)) };

function take(vm, handle) {
  vm.executePendingJobs();
  const value = vm.dump(handle);
  handle.dispose();
  return value;
}

const evaluate = (vm, source) => take(vm, vm.evalCode(source));

// Each returns the operation to time.
const kinds = {
  create: () => async () => (await QuickJS.create(options)).dispose(),
  evaluate: (vm, source) => () => evaluate(vm, source),
  snapshot: vm => () => void vm.snapshot(),
  restore(vm) {
    const snapshot = vm.snapshot();
    return async () => (await QuickJS.restore(snapshot, options)).dispose();
  },
  send(vm, text) {
    const message = JSON.parse(text);
    const receiver = vm.evalCode('receiveMessage');
    return () => {
      const argument = vm.hostToHandle(message);
      const answer = take(vm, vm.callFunction(receiver, vm.undefined, argument));
      argument.dispose();
      return answer;
    };
  },
};

async function time({ kind, setup, input, count }) {
  const vm = await QuickJS.create(options);
  vm.setProp(vm.global, 'sendMessage', vm.newFunction('sendMessage', message => vm.hostToHandle(vm.dump(message))));
  vm.evalCode(setup).dispose();
  const operation = kinds[kind](vm, input);
  let result;
  const began = performance.now();
  for (let i = 0; i < count; i++) {
    result = operation();
    if (result instanceof Promise) result = await result;
  }
  const microseconds = (performance.now() - began) * 1e3 / count;
  vm.dispose();
  return { microseconds, result };
}

const [heap, source] = process.argv.slice(2);
if (heap) {
  const vm = await (existsSync(heap) ? QuickJS.restore(QuickJS.deserializeSnapshot(readFileSync(heap)), options) : QuickJS.create(options));
  const result = evaluate(vm, source);
  writeFileSync(heap + '.new', vm.snapshotBytes(), { flush: true });
  renameSync(heap + '.new', heap);
  console.log(JSON.stringify(result));
} else {
  const { createInterface } = await import('node:readline');
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await time(JSON.parse(line))));
  }
}
