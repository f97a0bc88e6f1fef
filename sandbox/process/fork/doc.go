// Package fork starts a sandbox's first process in new namespaces. It imports
// only os and syscall, so that it is ready before the program's other packages.
package fork
