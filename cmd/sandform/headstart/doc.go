// Package headstart begins a process sandbox for sandform run before the rest of the program
// has been initialised. It is a package of its own, with few imports, so that it comes early.
package headstart
