// Package trap sets up a sandbox's network namespace, from outside, so that its gateway hears all that it sends.
//
// Every address is routed to the sandbox's own loopback. Netfilter holds the first packet of a TCP connection, and each
// UDP one, until the gateway has judged it, and then hands it to one of the gateway's sockets or refuses it. Nothing
// here leads out, so a mistake here can only lose a connection. The sockets are made by the sandbox's first process,
// which needs no privilege for that; the caller needs CAP_NET_ADMIN over the namespace, as the owner of a user namespace has.
package trap
