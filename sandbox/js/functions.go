package js

// function is an export of the engine: from its C library, from quickjs-wasi's glue, or from quickjs.h.
type function int

const (
	cInitialize function = iota
	cMalloc
	cFree
	qjsInit
	qjsContext
	qjsRuntime
	qjsNewHostFunction
	qjsFreeValue
	qjsTrackRejections
	qjsRunJob
	jsAtomToString
	jsAtomToValue
	jsCall
	jsDefinePropertyValueStr
	jsEval
	jsEvalFunction
	jsFreeCString
	jsFreePropertyEnum
	jsFreeValue
	jsGetClassID
	jsGetClassName
	jsGetClassProto
	jsGetException
	jsGetGlobalLexicalObject
	jsGetGlobalObject
	jsGetOwnProperty
	jsGetOwnPropertyNames
	jsGetProperty
	jsGetPropertyStr
	jsGetPrototype
	jsIsError
	jsIsExtensible
	jsIsFunction
	jsIsRegisteredClass
	jsJSONStringify
	jsNewAtom
	jsNewError
	jsNewInternalError
	jsNewStringLen
	jsParseJSON
	jsPromiseResult
	jsPromiseState
	jsRunGC
	jsSetGCThreshold
	jsSetMaxStackSize
	jsThrow
	jsToCStringLen2
)

var functionNames = [...]string{
	cInitialize:              "_initialize",
	cMalloc:                  "malloc",
	cFree:                    "free",
	qjsInit:                  "qjs_init2",
	qjsContext:               "qjs_get_context_ptr",
	qjsRuntime:               "qjs_get_runtime_ptr",
	qjsNewHostFunction:       "qjs_new_host_function",
	qjsFreeValue:             "qjs_free_value",
	qjsTrackRejections:       "qjs_set_promise_rejection_handler",
	qjsRunJob:                "qjs_execute_pending_job",
	jsAtomToString:           "JS_AtomToString",
	jsAtomToValue:            "JS_AtomToValue",
	jsCall:                   "JS_Call",
	jsDefinePropertyValueStr: "JS_DefinePropertyValueStr",
	jsEval:                   "JS_Eval",
	jsEvalFunction:           "JS_EvalFunction",
	jsFreeCString:            "JS_FreeCString",
	jsFreePropertyEnum:       "JS_FreePropertyEnum",
	jsFreeValue:              "JS_FreeValue",
	jsGetClassID:             "JS_GetClassID",
	jsGetClassName:           "JS_GetClassName",
	jsGetClassProto:          "JS_GetClassProto",
	jsGetException:           "JS_GetException",
	jsGetGlobalLexicalObject: "JS_GetGlobalLexicalObject",
	jsGetGlobalObject:        "JS_GetGlobalObject",
	jsGetOwnProperty:         "JS_GetOwnProperty",
	jsGetOwnPropertyNames:    "JS_GetOwnPropertyNames",
	jsGetProperty:            "JS_GetProperty",
	jsGetPropertyStr:         "JS_GetPropertyStr",
	jsGetPrototype:           "JS_GetPrototype",
	jsIsError:                "JS_IsError",
	jsIsExtensible:           "JS_IsExtensible",
	jsIsFunction:             "JS_IsFunction",
	jsIsRegisteredClass:      "JS_IsRegisteredClass",
	jsJSONStringify:          "JS_JSONStringify",
	jsNewAtom:                "JS_NewAtom",
	jsNewError:               "JS_NewError",
	jsNewInternalError:       "JS_NewInternalError",
	jsNewStringLen:           "JS_NewStringLen",
	jsParseJSON:              "JS_ParseJSON",
	jsPromiseResult:          "JS_PromiseResult",
	jsPromiseState:           "JS_PromiseState",
	jsRunGC:                  "JS_RunGC",
	jsSetGCThreshold:         "JS_SetGCThreshold",
	jsSetMaxStackSize:        "JS_SetMaxStackSize",
	jsThrow:                  "JS_Throw",
	jsToCStringLen2:          "JS_ToCStringLen2",
}
