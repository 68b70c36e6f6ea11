#include "page/page_files.hpp"

#include <fmt/format.h>

#define GPULOG_PART(path) ".incbin \"" path "\"\n"
#define GPULOG_OURS(file) GPULOG_PART(GPULOG_PAGE_DIR "/" file)
#define GPULOG_EMBED(symbol, parts)                                                              \
  asm(".pushsection .rodata\n.hidden " #symbol "\n" #symbol ":\n" parts ".byte 0\n.popsection"); \
  extern "C" __attribute__((visibility("hidden"))) const char symbol[]  // NOLINT(bugprone-macro-parentheses)

GPULOG_EMBED(gpulog_index_html, GPULOG_OURS("index.html"));
GPULOG_EMBED(gpulog_page_css, GPULOG_OURS("page.css"));
GPULOG_EMBED(gpulog_dygraph_js, GPULOG_PART(GPULOG_DYGRAPHS));
// One script, since a page that is opened as a file cannot import modules.
GPULOG_EMBED(gpulog_page_js,
             GPULOG_OURS("text.js") GPULOG_OURS("sources.js") GPULOG_OURS("runs.js") GPULOG_OURS("table.js")
                 GPULOG_OURS("plot.js") GPULOG_OURS("detail.js") GPULOG_OURS("page.js"));

namespace gpulog {

const std::array<PageFile, 4>& page_files() {
  static const std::string library = [] {
    const std::string text = gpulog_dygraph_js;
    return text.substr(0, text.rfind("//# sourceMappingURL"));
  }();
  static const std::array<PageFile, 4> files{{{"", "text/html", gpulog_index_html},
                                              {"page.css", "text/css", gpulog_page_css},
                                              {"dygraph.js", "text/javascript", library},
                                              {"page.js", "text/javascript", gpulog_page_js}}};
  return files;
}

std::pair<std::string, std::string> page_in_one_file() {
  const auto& [page, style, library, script] = page_files();
  const std::string_view link = R"(<link rel="stylesheet" href="page.css">)";
  std::string start = page.text.substr(0, page.text.find("<script"));
  start.replace(start.find(link), link.size(), fmt::format("<style>{}</style>", style.text));
  return {start, fmt::format("<script>{}</script>\n<script type=\"module\">{}</script>\n</body>\n</html>\n",
                             library.text, script.text)};
}

}  // namespace gpulog
