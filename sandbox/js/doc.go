// Package js runs untrusted JavaScript in metered sandboxes whose heaps can be stored and forked.
//
// A guest runs in a WebAssembly build of QuickJS and never touches the host's memory. It has standard
// ECMAScript, and besides that only sendMessage, evaluate, console.log and the receiveMessage that it defines.
// Values cross as JSON, and a nil json.RawMessage stands for undefined.
//
// Of Sandform, the package imports only the names of the user's folders and atomic file replacement.
package js
