// Package sandbox declares what a runtime must do. The runtimes lie below it.
// It imports schema, audit, images and state, and no runtime.
package sandbox
