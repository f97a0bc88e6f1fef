// Package egress is a sandbox's only way out. It answers the sandbox's name lookups, judges
// each connection by the rules, makes the allowed ones on its behalf, and puts credentials into them.
//
// The sandbox has nothing but loopback, so with no gateway there is no way out at all. Package trap turns
// what it sends elsewhere into questions for the gateway. Both runtimes use this package: the process runtime
// in its own process, and Docker through package program. It imports no runtime, and not the language.
package egress
