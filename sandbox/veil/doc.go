// Package veil serves host folders over FUSE, with some of their entries covered.
//
// A mount over a file is dropped by the kernel when the host replaces that file, a moment before
// anybody can be told. Through a veil the sandbox never holds the host's entry, so there is no such moment.
// The process runtime serves it in its own process, and Docker through package program. It imports nothing of ours.
package veil
