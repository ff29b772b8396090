package statuspage

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"time"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"style":  func() template.CSS { return template.CSS(style) },
	"script": func() template.JS { return template.JS(script) },
	"since":  func(t time.Time) string { return formatDuration(time.Since(t)) },
	"clock":  formatTime,
	"number": formatCount,
}).Parse(markup))

// securityPolicy lets nothing run or load but the page's own style and script.
var securityPolicy = "default-src 'none'; style-src " + computeDigest(style) + "; script-src " + computeDigest(script) +
	"; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

func computeDigest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
