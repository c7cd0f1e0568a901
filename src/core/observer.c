#include "core/observer.h"

weir__question_t weir__question_now(weir__device_t *device, weir__stream_t *stream) {
    weir__question_t question = {device->runtime, stream, NULL, uv_hrtime()};
    if (stream != NULL) {
        weir__stamp_cover(&question.stamp, stream);
        return question;
    }
    WEIR__EACH_STREAM (each, device) {
        if (!weir__is_imported(each)) weir__stamp_cover(&question.stamp, each);
    }
    return question;
}

void weir__question_answered(const weir__question_t *question, const char *wait, weir_status_t status) {
    if (wait != NULL)
        WEIR__TELL(question->runtime, WEIR__NEWS_HOST_WAITED, status, NULL, question->stream, wait,
                   .began = question->began);
    if (status == WEIR_OK && question->stamp != NULL)
        WEIR__TELL(question->runtime, WEIR__NEWS_LEARNED, .stamp = question->stamp);
    weir__stamp_release(question->stamp);
}
