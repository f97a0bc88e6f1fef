package docker

import "context"

// Copies go through the helper, because the engine's archive API cannot see a tmpfs and writes as root.

// CopyIn copies a file or a folder into a sandbox, as the sandbox's user.
func (e *Engine) CopyIn(ctx context.Context, id, hostPath, innerPath string) error {
	return e.helperIn(id).CopyIn(ctx, hostPath, innerPath)
}

// CopyOut copies a file or a folder out of a sandbox, and trusts nothing that the sandbox sends.
func (e *Engine) CopyOut(ctx context.Context, id, innerPath, hostPath string) error {
	return e.helperIn(id).CopyOut(ctx, innerPath, hostPath)
}
