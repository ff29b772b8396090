package config

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
)

// keepNumberText decodes a number as its text, since a float64 cannot hold every int.
func keepNumberText(decoder *jsontext.Decoder, value *any) error {
	if decoder.PeekKind() != jsontext.KindNumber {
		return errors.ErrUnsupported
	}
	token, err := decoder.ReadToken()
	*value = jsonNumber(token.String())
	return err
}

// jsonNumber is not a string, so that an error shows it without quotes.
type jsonNumber string

// DecodeJSON is [Decode] for JSON text. A duplicate key is an error, as in YAML.
func DecodeJSON[T any](data []byte, into *T) error {
	var tree any
	err := json.Unmarshal(data, &tree, json.WithUnmarshalers(json.UnmarshalFromFunc(keepNumberText)))
	// The text of a syntax error has the path, whose keys may be URLs with secrets.
	syntaxErr, isSyntaxError := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case isSyntaxError && errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("duplicate key %s", quoteRedacted(syntaxErr.JSONPointer.LastToken()))
	case isSyntaxError:
		return fmt.Errorf("at byte %d: %w", syntaxErr.ByteOffset, syntaxErr.Err)
	case err != nil:
		return err
	}
	return Decode(tree, into)
}
