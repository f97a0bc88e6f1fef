// Package images resolves, pins, builds and stores OCI images.
//
// Resolving gives an image its identity and changes nothing; realizing puts it
// in a runtime's store. The package declares the store that it needs, and
// imports schema but no runtime.
package images
