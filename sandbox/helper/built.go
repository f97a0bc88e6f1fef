//go:build prebuilt

package helper

import "embed"

// built holds the programs that scripts/build has compiled.
//
//go:embed built
var built embed.FS
