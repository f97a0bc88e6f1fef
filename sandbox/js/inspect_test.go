package js_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandform/sandform/sandbox/js"
)

func inspect(t *testing.T, s *js.Sandbox) js.Inventory {
	t.Helper()
	inventory, err := s.Inspect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return inventory
}

func inventoryAfter(t *testing.T, source string) js.Inventory {
	t.Helper()
	s := create(t, js.Options{})
	defer s.Close()
	evaluate(t, s, source+"\n;0")
	return inspect(t, s)
}

func TestInspect(t *testing.T) {
	for _, c := range []struct{ source, globals, altered string }{
		{``, ``, ``},
		{`[1].map(String); /a/.test("a"); new Map([[1, 2]]).keys().next(); new Error().stack; Math.random(); (async function* () {})().next()`, ``, ``},
		{`a = 1; var b; function c() {} let d; const e = 1; class f {}; globalThis[0] = 1`, `0 a b c d e f`, ``},
		{`Object.defineProperty(globalThis, "quiet", {value: 1}); globalThis[Symbol("s")] = 1`, `[s] quiet`, ``},
		{`try { evaluate("let unborn = null.x") } catch {}`, `unborn`, ``},
		{`gone = 1; delete gone; { const push = [].push; Array.prototype.push = 1; Array.prototype.push = push }`, ``, ``},
		{`Array.prototype.push = new Proxy([].push, {})`, ``, `Array.prototype.push`},
		{`Array.prototype.push = [].pop`, ``, `Array.prototype.push`},
		{`delete Math.abs; Object.prototype.admin = true`, ``, `Math.abs Object.prototype.admin`},
		{`Object.defineProperty(JSON, "parse", {enumerable: true})`, ``, `JSON.parse`},
		{`Array.prototype[Symbol.iterator] = null`, ``, `Array.prototype[Symbol.iterator]`},
		{`Object.setPrototypeOf(Array.prototype, new Proxy({}, {})); Object.preventExtensions(Math)`, ``, `Array.prototype.[[Prototype]] Math.[[Extensible]]`},
		{`Object.setPrototypeOf(globalThis, {smuggled: 1})`, ``, `globalThis.[[Prototype]]`},
		{`[].values().__proto__.next = null`, ``, `%ArrayIterator.prototype%.next`},
		{`sendMessage = console.log = null`, ``, `console.log sendMessage`},
		{`let Promise = 1`, `Promise`, `Promise`},
		{`try { evaluate("let Map = null.x") } catch {}`, `Map`, `Map`},
		{`Error.prepareStackTrace = () => ""; Error.stackTraceLimit = 0`, ``, `Error.prepareStackTrace Error.stackTraceLimit`},
		{`Object.getOwnPropertyNames = Reflect.ownKeys = () => []; hidden = 1`, `hidden`, `Object.getOwnPropertyNames Reflect.ownKeys`},
		{`globalThis = {}; this.hidden = 1`, `hidden`, `globalThis`},
		// Any of these would spin if it ran.
		{`{ const spin = () => { for (;;); }, trap = new Proxy(spin, new Proxy({}, {get: () => spin}))
			Object.defineProperty(Error, "stackTraceLimit", {get: spin}); Object.defineProperty(this, "g", {get: spin})
			Math.p = trap; Math.b = Object.defineProperty(spin.bind(), "name", {get: spin}); Math.o = {toString: spin}
			Math.c = Object.defineProperty(class {}, "name", {get: spin}); Function.prototype.toString = spin }`,
			`g`, `Error.stackTraceLimit Function.prototype.toString Math.b Math.c Math.o Math.p`},
	} {
		got := inventoryAfter(t, c.source)
		if globals, altered := strings.Join(got.Globals, " "), strings.Join(got.Altered, " "); globals != c.globals || altered != c.altered {
			t.Errorf("%s\nhas the globals %q and alters %q, want %q and %q", c.source, globals, altered, c.globals, c.altered)
		}
	}
}

// crawl finds the built-ins as a guest would, from the global object and from what only syntax or a call yields.
const crawl = `
	const found = new Set([globalThis]), add = v => Object(v) === v && found.add(v)
	const made = [function* () {}, async function () {}, async function* () {}, [].values(), ""[Symbol.iterator](), new Map().keys(),
		new Set().keys(), "".matchAll(/a/g), [].values().drop(0), Iterator.from({next() {}}), Iterator.concat?.(),
		await new Promise(() => { for (let s = "x".repeat(1000);;) s += s }).catch(e => e)]
	Error.prepareStackTrace = (_, sites) => sites; made.push(new Error().stack[0]); Error.prepareStackTrace = undefined
	for (const v of made) v && add(Object.getPrototypeOf(v))
	add(Object.getOwnPropertyDescriptor(function () { "use strict"; return arguments }(), "callee").get)
	for (const o of found) {
		add(Object.getPrototypeOf(o))
		for (const key of Reflect.ownKeys(o)) Object.values(Object.getOwnPropertyDescriptor(o, key)).forEach(add)
	}`

func TestInspectSeesEveryBuiltin(t *testing.T) {
	s := create(t, js.Options{})
	marked := evaluate(t, s, `(async () => {`+crawl+`
		return [...found].filter(o => Reflect.defineProperty(o, "mark", {value: 1})).length })()`)
	inventory := inspect(t, s)
	if seen := len(inventory.Altered) + len(inventory.Globals); strconv.Itoa(seen) != marked || seen < 500 {
		t.Errorf("the guest marked %s objects, and %d show", marked, seen)
	}
}

func TestNoSetterKeepsStateOutOfSight(t *testing.T) {
	s := create(t, js.Options{})
	changed := evaluate(t, s, `(async () => {`+crawl+`
		let changed = 0
		for (const o of found) for (const key of Reflect.ownKeys(o)) {
			const {get, set} = Object.getOwnPropertyDescriptor(o, key), planted = () => {}
			if (set && key != "__proto__") for (const receiver of [{}, o]) try {
				set.call(receiver, planted)
				if (get.call(o) === planted) { changed++; break }
			} catch {}
		}
		return changed })()`)
	if altered := inspect(t, s).Altered; strconv.Itoa(len(altered)) != changed || len(altered) == 0 {
		t.Errorf("%s setters took effect, and %q show", changed, altered)
	}
}

func TestNothingHidesBehindWhatIsKnown(t *testing.T) {
	for _, c := range [][2]string{
		{`this["x".repeat(300)] = 1`, `this["x".repeat(301)] = 1`},
		{`this["x".repeat(300)] = 1`, `delete this["x".repeat(300)]; this["x".repeat(301)] = 1`},
		{`this["\ud800"] = 1`, `delete this["\ud800"]; this["\ud801"] = 1`},
		{`this[Symbol("s")] = this["[s] (2)"] = 1`, `this[Symbol("s")] = 1`},
		{`Array["prototype.push"] = 1`, `Array.prototype.push = 1`},
		{`Math.f = () => 1`, `Math.f = () => 2`},
		{`Math.f = function* () { 1 }`, `Math.f = function* () { 2 }`},
		{`Math.f = async () => 1`, `Math.f = async () => 2`},
		{`Math.f = async function* () { 1 }`, `Math.f = async function* () { 2 }`},
		{`Math.f = () => 1`, `Math.f = new Proxy(Math.f, {})`},
		{`Math.f = Math.abs`, `Math.f = Math.sin`},
		{`Math.n = 1`, `Math.n = "1"`},
		{`Math.abs = 0`, `delete Math.abs`},
		{`let Map = () => 1`, `Map = () => 2`},
		{`Error.prepareStackTrace = () => 1`, `Error.prepareStackTrace = () => 2`},
		{`Object.freeze(Error)`, `Error.prepareStackTrace = () => 1`},
		{`Object.freeze(Error)`, `Error.stackTraceLimit = 0`},
		{`var {set} = Object.getOwnPropertyDescriptor(Error, "prepareStackTrace"); delete Error.prepareStackTrace`, `set.call(Error, () => 1)`},
	} {
		known := inventoryAfter(t, c[0])
		if cmp.Equal(known, inventoryAfter(t, c[0]+";"+c[1])) {
			t.Errorf("after %s, %s does not show", c[0], c[1])
		}
		if diff := cmp.Diff(known, inventoryAfter(t, `Array.from({length: 999}, () => ({}));`+c[0])); diff != "" {
			t.Errorf("%s depends on the heap's layout: %s", c[0], diff)
		}
	}
}

func TestInspectAFullHeap(t *testing.T) {
	const count = 20000
	s := create(t, js.Options{})
	evaluate(t, s, fmt.Sprintf(`for (let i = 0; i < %d; i++) this["g" + i] = i`, count))
	heap := snapshot(t, s)
	full := restore(t, heap, js.Options{Limits: js.Limits{Memory: heap.HeapSize(), Steps: 1}})
	if globals := inspect(t, full).Globals; len(globals) != count {
		t.Errorf("%d of %d globals show", len(globals), count)
	}
	if inspect(t, s); string(store(t, snapshot(t, s))) != string(store(t, heap)) {
		t.Error("Inspect changed the heap")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Inspect(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled Inspect gave %v", err)
	}
}

// Read once for each patch, the string would take more steps than Inspect has.
func TestInspectReadsASharedValueOnce(t *testing.T) {
	const count = 20000
	inventory := inventoryAfter(t, fmt.Sprintf(`{ const s = "x".repeat(5e5); for (let i = 0; i < %d; i++) Math["a" + i] = s } 0`, count))
	if len(inventory.Altered) != count {
		t.Errorf("%d of %d patches show", len(inventory.Altered), count)
	}
}
