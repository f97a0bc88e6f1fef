package wire

import "time"

// AwaitClosed is the verb that waits until a pod is under its NetworkPolicy.
const AwaitClosed = "await-closed"

// AwaitClosedArgs returns the command line that ends once the cluster's API server is out of reach, and fails after patience.
// With none, it only seals the termination log.
func AwaitClosedArgs(patience time.Duration) []string {
	return []string{Program, AwaitClosed, patience.String()}
}
